package edgekit

import android.content.Context
import android.graphics.Bitmap
import java.io.File
import java.io.InputStream
import java.util.concurrent.Callable
import java.util.concurrent.ExecutionException
import java.util.concurrent.Executors

data class Timing(val p50Ms: Double, val p99Ms: Double, val usesGpu: Boolean)

/** Labels photos. Its calls block, so make them off the main thread, from any other. */
class Classifier private constructor(private val manifest: Manifest, useGpu: Boolean) : AutoCloseable {
    /** Opens the model that is packed into the app. */
    constructor(context: Context, useGpu: Boolean = true) :
        this(context.assets.let { assets -> Manifest { name -> assets.open("edgekit/$name").use { it.readBytes() } } }, useGpu)

    /** Opens a copy of a bundle's `android/src/main/assets/edgekit`, such as one that the app has downloaded. */
    constructor(folder: File, useGpu: Boolean = true) : this(Manifest { name -> File(folder, name).readBytes() }, useGpu)

    private val size = manifest.preprocessing.run { maxOf(width, height) }

    // The GPU delegate must run on the thread that made it.
    private val thread = Executors.newSingleThreadExecutor()
    private val engine = runCatching { onThread { Engine.open(manifest, useGpu) } }.onFailure { thread.shutdown() }.getOrThrow()

    val classes get() = manifest.classes
    val usesGpu get() = engine.usesGpu

    /** [rotationDegrees] is how far the bitmap must turn clockwise to be upright. */
    fun classify(bitmap: Bitmap, rotationDegrees: Int = 0) = classify(photoOf(bitmap, orientationOf(rotationDegrees)))

    /** Classifies an encoded photo, turned as its EXIF data says. */
    fun classify(file: InputStream) = classify(photoOf(file.readBytes(), size))

    internal fun classify(photo: Photo): Prediction {
        val pixels = manifest.preprocessing.prepare(photo)
        return manifest.ranking.rank(onThread { engine.run(pixels) })
    }

    /** Whether this device decodes, crops and computes as the export did. */
    fun selfTest(): SelfTest {
        val pictures = manifest.references.thumbnails.keys.map { file ->
            manifest.references.checkPixels(file, manifest.preprocessing.prepare(photoOf(manifest.read(file), size)), manifest.preprocessing)
        }
        return SelfTest(pictures + onThread(engine::check) + manifest.checkSupport())
    }

    /** Times the model alone. */
    fun benchmark(runs: Int = 100): Timing = onThread {
        require(runs > 0) { "runs must be above 0" }
        val pixels = manifest.read("reference/pixels.bin")
        repeat(5) { engine.run(pixels) }
        val times = List(runs) { kotlin.system.measureNanoTime { engine.run(pixels) } / 1e6 }.sorted()
        Timing(times[runs / 2], times[runs * 99 / 100], usesGpu)
    }

    override fun close() {
        if (!thread.isShutdown) onThread(engine::close)
        thread.shutdown()
    }

    private fun <T> onThread(work: () -> T): T =
        try {
            thread.submit(Callable(work)).get()
        } catch (failure: ExecutionException) {
            throw failure.cause ?: failure
        }
}
