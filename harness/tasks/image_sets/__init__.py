"""FID and KID between a real and a generated set of images."""
