"""Recover a daily temperature curve from monthly means at Nottingham Castle."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import workbench as wb

table = pd.read_csv(Path(__file__).with_name("nottem.csv"))
month = table.month.to_numpy("datetime64[M]")
next_month = month + np.timedelta64(1, "M")
start, end = month.astype("datetime64[D]"), next_month.astype("datetime64[D]")
means, observed = wb.mean(start, end), table.fahrenheit.to_numpy()

# A level and a yearly cycle go unpenalised. GML takes what is left of the weather for noise,
# whereas lam=0 gives the smoothest curve that has exactly the recorded means.
season = {"penalty": "D*(D^2 + w^2)", "params": {"w": "2*pi/365.25"}}
climate = wb.fit(means, observed, **season)
weather = wb.fit(means, observed, lam=0, **season)
print(climate)

# A curve through the middles of the months is another thing: its means miss the record.
points = wb.fit(start + (end - start).astype("timedelta64[h]") / 2, observed, lam=0, **season)
for name, fit in ("means", weather), ("midpoints", points):
    print(f"fitted as {name}, the months are off by {abs(fit.predict(means) - observed).max():.2f}")

shown = slice(96, 132)  # 1928 to 1930, with the cold February of 1929
days = np.arange(start[shown][0], end[shown][-1], np.timedelta64(1, "D"))
figure, ax = plt.subplots(figsize=(9, 4.5), layout="constrained")
ax.hlines(observed[shown], start[shown], end[shown], color="0.3", label="monthly means")
ax.plot(days, weather.predict(days), color="C1", label="daily curve with those means")
ax.plot(days, climate.predict(days), color="C0", label="smoothed by GML, with 95% band")
ax.fill_between(days, *climate.band(days), color="C0", alpha=0.2, linewidth=0)
ax.set(title="Air temperature at Nottingham Castle", ylabel="°F")
figure.legend(loc="outside lower center", ncols=3, frameon=False)
figure.savefig("nottem.png", dpi=120)
