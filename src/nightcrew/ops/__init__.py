"""Operating a home: report, doctor, backup, restore and retention."""
