#!/bin/sh
# A folder of invoices (PDFs, scans, photos, Word or Excel files) to invoices.csv, a row for each.
# A file that cannot be read gets a row with the cause.
#   sh invoices-to-csv.sh ~/Invoices
# Invoices are other people's text, so the model gets no tools.
exec nightcrew batch run --input "${1:?Name the folder of invoices.}/**/*" --output invoices.csv \
  --prompt 'Read this invoice. Give null for what it does not state.' \
  --schema "$(dirname "$0")/invoice.schema.json" --tools none --max-cost 0.25
