"""Write the bundled table `claims`: motor insurance claims, simulated from a fixed seed.

    python benchmarks/make_claims.py src/fdus/datasets/claims.csv.gz

It contains no real person, garage or claim. The label is sampled first, and the columns are then
sampled from overlapping class-conditional distributions, so that no column determines the label.
The cells are formatted as in a spreadsheet export.
"""

import csv
import gzip
import io
import sys
from datetime import date, timedelta
from pathlib import Path
from random import Random

SEED = 4
N_CLAIMS = 5000
FRAUD_RATE = 0.04
UNDETECTABLE_FRACTION = 0.15  # This fraction of frauds is distributed like honest claims.
FIRST_DAY, N_DAYS = date(2023, 1, 1), 730
GARAGES = [f"G-{number:03d}" for number in range(7, 427, 7)]
GARAGE_WEIGHTS = [1 / (rank + 4) for rank in range(len(GARAGES))]
COLLUDING_GARAGES = GARAGES[11], GARAGES[23], GARAGES[38]  # These get 30% of suspicious claims.
REGIONS = ["North", "South", "East", "West", "Central"]

# Each incident type's weight among ordinary and suspicious claims, and its median ordinary cost.
INCIDENTS = {
    "Collision": (44, 38, 3200),
    "Parking": (22, 9, 950),
    "Glass": (16, 3, 420),
    "Weather": (9, 4, 2100),
    "Theft": (6, 30, 7400),
    "Fire": (3, 16, 8800),
}
DESCRIPTIONS = {
    "Collision": ["Hit from behind at a light", "Side impact at a junction", "Slid into a barrier"],
    "Parking": ["Door dented in a car park", "Reversed into a post", "Found scratched, no note"],
    "Glass": ["Stone cracked the windshield", "Side window smashed", "Rear glass shattered"],
    "Weather": ["Hail on roof and hood", "Branch fell on the car", "Stalled in flood water"],
    "Theft": ["Taken from the driveway", "Gone from the street overnight", "Wheels stolen"],
    "Fire": ["Engine caught fire", "Smoke from the dashboard", "Found burnt out"],
}
# The claim handler's remarks, each with its weight among ordinary and suspicious claims.
REMARKS = {
    "photos attached": (20, 6),
    "receipts provided": (12, 3),
    "dashcam footage sent": (8, 1),
    "asked for a courtesy car": (12, 6),
    "called back the same day": (12, 6),
    "waiting for the estimate": (14, 10),
    "wants a cash settlement": (2, 14),
    "pressing for quick payment": (2, 12),
    "unsure of the exact time": (3, 10),
    "repaired before inspection": (1, 9),
    "receipts were lost": (1, 7),
}


def sample_option(rng, options, is_suspicious):
    """Return a random key of `options`, whose values begin with two weights, ordinary first."""
    return rng.choices(list(options), [weights[is_suspicious] for weights in options.values()])[0]


def generate_note(rng, incident, is_suspicious):
    if rng.random() < 0.06:
        return ""
    hour = rng.gauss(23, 4) if rng.random() < (0.5 if is_suspicious else 0.1) else rng.gauss(14, 4)
    hour = int(hour) % 24
    time_text = (
        f"{rng.choice(['around', 'at about', 'before'])} {hour % 12 or 12}{'ap'[hour // 12]}m"
    )
    remarks = dict.fromkeys(
        sample_option(rng, REMARKS, is_suspicious) for _ in range(rng.randint(1, 2))
    )
    text = f"{rng.choice(DESCRIPTIONS[incident])} {time_text}; {', '.join(remarks)}"
    return text.lower() if rng.random() < 0.2 else text


def generate_claim(rng, claim_number, filing_date):
    is_fraud = rng.random() < FRAUD_RATE
    is_suspicious = is_fraud and rng.random() > UNDETECTABLE_FRACTION
    incident = sample_option(rng, INCIDENTS, is_suspicious)
    amount = INCIDENTS[incident][2] * rng.lognormvariate(0.35 if is_suspicious else 0, 0.6)
    is_new_policy = rng.random() < (0.35 if is_suspicious else 0.04)
    months_insured = rng.randint(0, 3) if is_new_policy else round(rng.gammavariate(1.8, 26))
    garage = rng.choices(GARAGES, GARAGE_WEIGHTS)[0]
    if is_suspicious and rng.random() < 0.3:
        garage = rng.choice(COLLUDING_GARAGES)
    age = min(18 + round(rng.gammavariate(3, 7.5 if is_suspicious else 9)), 90)
    is_reported = rng.random() < (0.75 if amount > 3000 else 0.3) * (0.55 if is_suspicious else 1)
    region = rng.choice(REGIONS)
    return {
        "claim_id": f"CLM-{claim_number}",
        "filed": f"{filing_date.month}/{filing_date.day}/{filing_date.year}",
        "incident": incident,
        "amount": f"${amount:,.2f}",
        "premium": f"${rng.lognormvariate(6.9, 0.25) * (1.4 if age < 26 else 1):,.2f}",
        "months_insured": months_insured,
        "prior_claims": min(int(rng.expovariate(0.8 if is_suspicious else 1.3)), 6),
        "driver_age": "N/A" if rng.random() < 0.05 else age,
        "region": region.upper() if rng.random() < 0.05 else region,
        "garage": "" if rng.random() < 0.08 else garage,
        "police_report": "?" if rng.random() < 0.04 else "Yes" if is_reported else "No",
        "note": generate_note(rng, incident, is_suspicious),
        "fraud": "yes" if is_fraud else "no",
    }


def generate_claims_csv():
    """Return the table as CSV text."""
    rng = Random(SEED)
    days = sorted(rng.randrange(N_DAYS) for _ in range(N_CLAIMS))
    rows = [
        generate_claim(rng, 100_001 + i, FIRST_DAY + timedelta(day)) for i, day in enumerate(days)
    ]
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return buffer.getvalue()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    Path(sys.argv[1]).write_bytes(gzip.compress(generate_claims_csv().encode(), mtime=0))
