"""From a call's arguments to a traced program, its compiled code and its reports."""
