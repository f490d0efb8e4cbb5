"""`mpimr diff`: whether two results agree, whatever their format and order."""
