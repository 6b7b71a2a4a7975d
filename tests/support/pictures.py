import base64
import io

from PIL import Image


def picture(size=(1600, 900)):
    shapes = Image.effect_mandelbrot(size, (-2, -1, 1, 1), 40)
    return Image.merge(
        "RGB", [shapes, Image.linear_gradient("L").resize(size), Image.radial_gradient("L").resize(size)]
    )


def saved(image, kind, **options):
    output = io.BytesIO()
    image.save(output, kind, **options)
    return output.getvalue()


def shrunk(data):
    """What Xinference's page makes of an upload."""
    image = Image.open(io.BytesIO(data))
    image.thumbnail((500, 500))
    return saved(image, "jpeg")


def showing(image, question="What is this?"):
    """Messages with a picture's bytes, always labelled as PNG, or with its path."""
    url = image if isinstance(image, str) else f"data:image/png;base64,{base64.b64encode(image).decode()}"
    return [
        {
            "role": "user",
            "content": [{"type": "text", "text": question}, {"type": "image_url", "image_url": {"url": url}}],
        }
    ]
