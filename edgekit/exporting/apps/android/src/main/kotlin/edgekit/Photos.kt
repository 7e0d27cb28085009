package edgekit

import android.graphics.Bitmap
import android.graphics.BitmapFactory
import android.graphics.Rect
import android.media.ExifInterface
import java.nio.ByteBuffer
import kotlin.math.min

/** [degrees] is how far the bitmap must turn clockwise to be upright. */
internal fun orientationOf(degrees: Int): Int {
    require(degrees % 90 == 0) { "rotationDegrees must be a multiple of 90, not $degrees" }
    return listOf(1, 6, 3, 8)[degrees.mod(360) / 90]
}

internal fun photoOf(bitmap: Bitmap, orientation: Int, area: Rect = Rect(0, 0, bitmap.width, bitmap.height)): Photo {
    val readable = if (bitmap.config == Bitmap.Config.HARDWARE) bitmap.copy(Bitmap.Config.ARGB_8888, false) else bitmap
    val stored = asStored(readable)
    return Photo(area.width(), area.height(), orientation) { y, row ->
        stored.getPixels(row, 0, row.size, area.left, area.top + y, row.size, 1)
    }
}

/** Training saw the stored values, and getPixels would convert a Display P3 photo's. So this calls them sRGB. */
private fun asStored(bitmap: Bitmap): Bitmap {
    if (bitmap.config != Bitmap.Config.ARGB_8888 || bitmap.colorSpace?.isSrgb != false) return bitmap
    val values = ByteBuffer.allocate(bitmap.byteCount).also(bitmap::copyPixelsToBuffer).apply { rewind() }
    return Bitmap.createBitmap(bitmap.width, bitmap.height, Bitmap.Config.ARGB_8888).apply { copyPixelsFromBuffer(values) }
}

/** Decodes a large photo several times smaller, and still twice as large as the model's input. */
internal fun photoOf(file: ByteArray, size: Int): Photo {
    val options = BitmapFactory.Options().apply { inJustDecodeBounds = true }
    BitmapFactory.decodeByteArray(file, 0, file.size, options)
    options.inSampleSize = (min(options.outWidth, options.outHeight) / (2 * size)).coerceAtLeast(1).takeHighestOneBit()
    options.inJustDecodeBounds = false
    val bitmap = requireNotNull(BitmapFactory.decodeByteArray(file, 0, file.size, options)) { "This is not a photo" }
    return photoOf(bitmap, ExifInterface(file.inputStream()).getAttributeInt(ExifInterface.TAG_ORIENTATION, 1))
}
