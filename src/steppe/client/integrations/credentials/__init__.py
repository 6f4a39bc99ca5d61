"""What a task proves itself with, and takes from Vault. `steps/credentials.py` leads here."""
