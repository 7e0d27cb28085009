package androidx.camera.core

interface ImageInfo {
    val rotationDegrees: Int
}

interface ImageProxy : AutoCloseable {
    val cropRect: android.graphics.Rect
    val imageInfo: ImageInfo
    fun toBitmap(): android.graphics.Bitmap
}
