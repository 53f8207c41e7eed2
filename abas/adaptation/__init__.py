"""The adaptation methods and their losses, one to a file."""

from abas.adaptation.alda import Alda
from abas.adaptation.branch import Branch
from abas.adaptation.cdan import Cdan
from abas.adaptation.dann import Dann
from abas.adaptation.mdd import Mdd

BRANCHES: dict[str, type[Branch]] = {"dann": Dann, "alda": Alda, "cdan": Cdan, "mdd": Mdd}
