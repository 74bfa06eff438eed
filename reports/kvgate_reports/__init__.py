"""Everything that kvgate makes from results files: the gate, history, dashboard and reports."""
