from cpushare.commands import group

command = group(__name__, __path__, "Measure cpushare beside its peers.")
