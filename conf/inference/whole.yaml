mode: whole
