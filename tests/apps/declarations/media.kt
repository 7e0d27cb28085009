package android.media

class ExifInterface(stream: java.io.InputStream) {
    external fun getAttributeInt(tag: String, defaultValue: Int): Int

    companion object {
        const val TAG_ORIENTATION = "Orientation"
    }
}
