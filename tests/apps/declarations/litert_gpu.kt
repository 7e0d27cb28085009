package org.tensorflow.lite.gpu

class GpuDelegateFactory {
    open class Options {
        external fun setPrecisionLossAllowed(precisionLossAllowed: Boolean): Options
    }
}

class GpuDelegate(options: GpuDelegateFactory.Options) : org.tensorflow.lite.Delegate {
    class Options : GpuDelegateFactory.Options()

    external override fun close()
}

class CompatibilityList : java.io.Closeable {
    val isDelegateSupportedOnThisDevice: Boolean external get
    val bestOptionsForThisDevice: GpuDelegate.Options external get
    external override fun close()
}
