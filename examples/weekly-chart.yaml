# On Monday morning, a chart of the last seven days in sales.csv (columns: day,total), with two lines on what it shows.
# The script needs a python3 that has Pillow.
#   nightcrew cron import weekly-chart.yaml
#   nightcrew cron run draw-chart
jobs:
  - name: draw-chart
    schedule: 0 8 * * 1
    script: |
      python3 - <<'END'
      import csv, os
      from PIL import Image, ImageDraw

      days = list(csv.DictReader(open("sales.csv", encoding="utf-8-sig")))[-7:]
      most = max(float(day["total"]) for day in days) or 1
      chart = Image.new("RGB", (140 * len(days), 500), "white")
      pen = ImageDraw.Draw(chart)
      for index, day in enumerate(days):
          middle, top = 140 * index + 70, 450 - 400 * max(float(day["total"]), 0) / most
          pen.rectangle((middle - 50, top, middle + 50, 450), "steelblue")
          pen.text((middle, top - 16), day["total"], "black", anchor="mm", font_size=20)
          pen.text((middle, 472), day["day"], "black", anchor="mm", font_size=20)
      chart.save(os.environ["NIGHTCREW_ATTACH"] + "/sales.png")
      END

  - name: weekly-chart
    after: draw-chart  # its picture is shown to the model, and goes out with the answer
    prompt: This chart shows last week's sales. Say in two lines what stands out.
    tools: none
    output: file:reports/weekly.md  # add notify:telegram to get it as a photo
    max_cost: 0.1
