import base64

A_PICTURE = " BI /W 1 /H 1 /CS /G /BPC 8 ID x EI"


def pdf(*pages, drawing=""):
    """A PDF with one line on each page, as a data URL. Readers rebuild its missing cross-reference table."""
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = " ".join(f"{3 + 2 * at} 0 R" for at in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>"]
    for line in pages:
        drawn = f"BT /F 10 Tf 9 50 Td ({line}) Tj ET{drawing}"
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 99]/Resources{font}/Contents {len(objects) + 2} 0 R>>"
        )
        objects.append(f"<</Length {len(drawn)}>>\nstream\n{drawn}\nendstream")
    body = "".join(f"{number} 0 obj\n{one}\nendobj\n" for number, one in enumerate(objects, 1))
    return data_url(f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R>>\n%%EOF\n".encode(), "application/pdf")


def data_url(data, media_type="text/plain"):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
