package org.tensorflow.lite

interface Delegate : java.io.Closeable

class Interpreter(model: java.nio.ByteBuffer, options: Options) : AutoCloseable {
    class Options {
        external fun addDelegate(delegate: Delegate): Options
        external fun setNumThreads(numThreads: Int): Options
    }

    external fun runSignature(inputs: Map<String, Any>, outputs: Map<String, Any>, signatureKey: String)
    external override fun close()
}
