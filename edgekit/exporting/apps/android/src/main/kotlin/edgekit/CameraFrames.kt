package edgekit

import androidx.camera.core.ImageProxy

/** Classifies a CameraX frame, with its rotation and crop. The caller still closes it. */
fun Classifier.classify(frame: ImageProxy): Prediction =
    classify(photoOf(frame.toBitmap(), orientationOf(frame.imageInfo.rotationDegrees), frame.cropRect))
