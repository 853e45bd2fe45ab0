"""The experiments of the CLSTM paper, regenerated beside its published figures."""
