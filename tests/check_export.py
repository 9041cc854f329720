"""Fail unless `llmcam/` is exactly what the notebooks export. Changes nothing in the checkout."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def modules(root):
    found = {str(p.relative_to(root)): p.read_text("utf-8") for p in (root / "llmcam").rglob("*.py")}
    return {name: text for name, text in found.items() if text.strip() and not name.endswith("_modidx.py")}


with tempfile.TemporaryDirectory() as folder:
    shutil.copytree(ROOT / "nbs", Path(folder, "nbs"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    subprocess.run([Path(sys.executable).with_name("nbdev-export")], cwd=folder, check=True, timeout=300)
    ours, exported = modules(ROOT), modules(Path(folder))

if stale := sorted(name for name in ours | exported if ours.get(name) != exported.get(name)):
    sys.exit(f"Not what the notebooks export: {', '.join(stale)}. Edit the notebook, then run `make export`.")
print(f"{len(ours)} modules match their notebooks.")
