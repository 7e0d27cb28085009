// Compile-only declarations, after the vendors' API references. Nothing in this folder runs.
package android.content

abstract class Context {
    abstract val assets: AssetManager
}

abstract class AssetManager {
    abstract fun open(fileName: String): java.io.InputStream
}
