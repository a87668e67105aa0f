"""From a folder and a label table to patients: layouts, the audit, the split and the demo."""
