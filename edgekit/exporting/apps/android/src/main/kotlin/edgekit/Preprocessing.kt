package edgekit

import kotlin.math.abs
import kotlin.math.max
import kotlin.math.min
import kotlin.math.round

/** A photo as it is stored, with its EXIF [orientation]. [readRow] fills in one row of ARGB colours. */
internal class Photo(val width: Int, val height: Int, val orientation: Int, val readRow: (Int, IntArray) -> Unit)

/** Crops, pads or stretches, resizes and turns upright, as training did. */
internal class Preprocessing(val width: Int, val height: Int, private val fit: String, private val margin: Double, private val grey: Int) {
    /** RGB bytes, row by row. */
    fun prepare(photo: Photo): ByteArray {
        val turned = photo.orientation in 5..8
        // Each of the photo's stored axes, with the length that it gets in the input.
        val axes = listOf(photo.width, photo.height).zip(if (turned) listOf(height, width) else listOf(width, height))
        val shrinkings = axes.map { (length, count) -> length.toDouble() / count }
        val (across, down) = axes.map { (length, count) ->
            when (fit) {
                "pad" -> filters(length, length.toDouble(), max(round(length / shrinkings.max()).toInt(), 1))
                "stretch" -> filters(length, length.toDouble(), count)
                else -> filters(length, count * shrinkings.min() * (1 - 2 * margin), count)
            }
        }
        val small = resized(photo, across, down)
        val (columns, rows) = if (turned) down.size to across.size else across.size to down.size
        val (left, top) = listOf(width - columns, height - rows).map { round(it / 2.0).toInt() }
        val mirrorsAcross = photo.orientation in listOf(2, 3, 7, 8)
        val mirrorsDown = photo.orientation in listOf(3, 4, 6, 7)
        val pixels = ByteArray(height * width * 3) { grey.toByte() }
        for (y in 0 until rows) for (x in 0 until columns) {
            val column = (if (turned) y else x).let { if (mirrorsAcross) across.size - 1 - it else it }
            val row = (if (turned) x else y).let { if (mirrorsDown) down.size - 1 - it else it }
            for (channel in 0..2) {
                val value = small[row][3 * column + channel] + 0.5f
                pixels[3 * ((top + y) * width + left + x) + channel] = min(value.toInt(), 255).toByte()
            }
        }
        return pixels
    }
}

private class Filter(val first: Int, val weights: FloatArray)

/** Antialiased bilinear filters that turn the middle [span] of [length] pixels into [count]. */
private fun filters(length: Int, span: Double, count: Int) = List(count) { index ->
    val centre = (length - span) / 2 + (index + 0.5) * span / count
    val reach = max(span / count, 1.0)
    val first = max((centre - reach + 0.5).toInt(), 0)
    val end = min((centre + reach + 0.5).toInt(), length)
    val weights = DoubleArray(end - first) { max(1 - abs(first + it + 0.5 - centre) / reach, 0.0) }
    val total = weights.sum()
    Filter(first, FloatArray(weights.size) { (weights[it] / total).toFloat() })
}

/** Rows of RGB values. Only one row of the photo is in memory at a time. */
private fun resized(photo: Photo, across: List<Filter>, down: List<Filter>): List<FloatArray> {
    val colours = IntArray(photo.width)
    val top = down.first().first
    val narrowed = List(down.last().run { first + weights.size } - top) { y ->
        photo.readRow(top + y, colours)
        val row = FloatArray(3 * across.size)
        across.forEachIndexed { x, filter ->
            filter.weights.forEachIndexed { tap, weight ->
                val colour = colours[filter.first + tap]
                val opacity = (colour ushr 24) / 255f
                for (channel in 0..2) { // on white, where it is transparent
                    val value = colour shr (16 - 8 * channel) and 255
                    row[3 * x + channel] += weight * (255 - opacity * (255 - value))
                }
            }
        }
        row
    }
    return down.map { filter ->
        val row = FloatArray(3 * across.size)
        filter.weights.forEachIndexed { tap, weight ->
            val source = narrowed[filter.first - top + tap]
            for (i in row.indices) row[i] += weight * source[i]
        }
        row
    }
}
