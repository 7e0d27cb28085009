package android.graphics

class Rect(val left: Int, val top: Int, val right: Int, val bottom: Int) {
    external fun width(): Int
    external fun height(): Int
}

abstract class Bitmap {
    enum class Config { ARGB_8888, HARDWARE }

    abstract val width: Int
    abstract val height: Int
    abstract val config: Config?
    abstract val colorSpace: ColorSpace?
    abstract val byteCount: Int
    abstract fun copyPixelsToBuffer(dst: java.nio.Buffer)
    abstract fun copyPixelsFromBuffer(src: java.nio.Buffer)
    abstract fun copy(config: Config, isMutable: Boolean): Bitmap
    abstract fun getPixels(pixels: IntArray, offset: Int, stride: Int, x: Int, y: Int, width: Int, height: Int)

    companion object {
        external fun createBitmap(width: Int, height: Int, config: Config): Bitmap
    }
}

abstract class ColorSpace {
    abstract val isSrgb: Boolean
}

object BitmapFactory {
    class Options {
        var inJustDecodeBounds = false
        var inSampleSize = 1
        var outWidth = 0
        var outHeight = 0
    }

    external fun decodeByteArray(data: ByteArray, offset: Int, length: Int, options: Options): Bitmap?
}
