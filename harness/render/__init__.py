"""Tables, figures and pages. It knows no task."""
