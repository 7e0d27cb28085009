package edgekit

import java.nio.ByteBuffer
import java.nio.ByteOrder
import org.tensorflow.lite.Interpreter
import org.tensorflow.lite.gpu.CompatibilityList
import org.tensorflow.lite.gpu.GpuDelegate

/** The model in LiteRT. */
internal class Engine private constructor(private val manifest: Manifest, private val gpu: GpuDelegate?) : AutoCloseable {
    val usesGpu = gpu != null
    private val interpreter = Interpreter(
        direct(manifest.read(manifest.modelFile)),
        Interpreter.Options().apply { if (gpu != null) addDelegate(gpu) else setNumThreads(2) },
    )
    private val input = direct(ByteArray(3 * manifest.preprocessing.run { width * height }))

    fun run(pixels: ByteArray): Outputs {
        input.rewind()
        input.put(pixels).rewind()
        val outputs = manifest.references.run { Outputs(FloatArray(probabilities.size), FloatArray(embedding.size)) }
        val byName = mapOf("probabilities" to outputs.probabilities, "embedding" to outputs.embedding)
        val batches = byName.filterValues { it.isNotEmpty() }.mapValues { arrayOf(it.value) }
        interpreter.runSignature(mapOf("pixels" to input), batches, "serving_default")
        return outputs
    }

    fun check() = manifest.references.checkModel(run(manifest.read("reference/pixels.bin")))

    override fun close() {
        interpreter.close()
        gpu?.close()
    }

    companion object {
        fun open(manifest: Manifest, useGpu: Boolean) = (if (useGpu) onGpu(manifest) else null) ?: Engine(manifest, null)

        /** Null where the GPU is missing, refuses the model, or gives other answers. */
        private fun onGpu(manifest: Manifest): Engine? {
            var opened: AutoCloseable? = null
            val engine = runCatching {
                val options = CompatibilityList().use { list ->
                    check(list.isDelegateSupportedOnThisDevice)
                    list.bestOptionsForThisDevice
                }
                // Only an FP16 export has been checked for overflow.
                val gpu = GpuDelegate(options.setPrecisionLossAllowed(manifest.precision == "fp16")).also { opened = it }
                Engine(manifest, gpu).also { opened = it }.takeIf { SelfTest(it.check()).passed }
            }.getOrNull()
            if (engine == null) opened?.close()
            return engine
        }
    }
}

private fun direct(bytes: ByteArray): ByteBuffer =
    ByteBuffer.allocateDirect(bytes.size).order(ByteOrder.nativeOrder()).put(bytes).apply { rewind() }
