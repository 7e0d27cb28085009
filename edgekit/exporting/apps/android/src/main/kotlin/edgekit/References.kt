package edgekit

import kotlin.math.abs

data class Check(val name: String, val error: Float, val tolerance: Double) {
    val passed get() = error <= tolerance
}

data class SelfTest(val checks: List<Check>) {
    val passed get() = checks.all { it.passed }
}

/** What the reference inputs gave at export. */
internal class References(
    val thumbnails: Map<String, FloatArray>,
    val probabilities: FloatArray,
    val embedding: FloatArray,
    private val tolerance: (String) -> Double,
) {
    fun checkModel(outputs: Outputs) = listOf(
        Check("probabilities", largest(outputs.probabilities - probabilities), tolerance("probability")),
        Check("embedding", length(outputs.embedding - embedding) / length(embedding), tolerance("embedding")),
    )

    /** By mean colours on a 4 by 4 grid, which expose a wrong crop, turn or channel order. */
    fun checkPixels(file: String, pixels: ByteArray, input: Preprocessing): Check {
        val sums = FloatArray(48)
        val counts = IntArray(48)
        fun cell(position: Int, length: Int) = (4 * position + 2) / length
        pixels.forEachIndexed { index, value ->
            val slot = 3 * (4 * cell(index / 3 / input.width, input.height) + cell(index / 3 % input.width, input.width)) + index % 3
            sums[slot] += value.toUByte().toFloat()
            counts[slot]++
        }
        return Check(file, largest(FloatArray(48) { sums[it] / counts[it] } - thumbnails.getValue(file)), tolerance("pixel"))
    }

    private fun largest(differences: FloatArray) = differences.maxOfOrNull(::abs) ?: 0f
}
