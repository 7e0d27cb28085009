package edgekit

import java.nio.ByteBuffer
import java.nio.ByteOrder
import kotlin.math.abs
import org.json.JSONArray
import org.json.JSONObject

/** The model's data. [read] returns one of its files by name. */
internal class Manifest(val read: (String) -> ByteArray) {
    private val json = JSONObject(read("manifest.json").decodeToString())
    val classes = json.getJSONArray("classes").run { List(length(), ::getString) }
    val precision: String = json.getString("precision")
    val modelFile: String = json.getString("model")

    val preprocessing = json.getJSONObject("preprocessing").run {
        Preprocessing(getInt("width"), getInt("height"), getString("fit"), getDouble("margin"), getInt("grey"))
    }

    val ranking = json.getJSONObject("scoring").run {
        val stored = ByteBuffer.wrap(read("support.bin")).order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer()
        val width = getInt("width")
        Ranking(
            classes = classes,
            rows = List(stored.remaining() / width) { FloatArray(width).also { stored.get(it) } },
            cosine = getBoolean("cosine"),
            trained = getInt("trained"),
            scale = getDouble("scale").toFloat(),
            rivalWeight = getDouble("rivalWeight").toFloat(),
            offsets = getJSONArray("offsets").floats(),
            familiarityWeights = getJSONArray("familiarityWeights").floats(),
            thresholds = getJSONArray("thresholds").floats(),
            multilabel = getBoolean("multilabel"),
            classThresholds = getJSONArray("classThresholds").floats(),
        )
    }

    fun checkSupport(): Check {
        val stored = ByteBuffer.wrap(read("support.bin")).order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer()
        val sum = (0 until stored.remaining()).sumOf { abs(stored.get(it).toDouble()) }
        return Check("support.bin", abs(sum / json.getJSONObject("selfTest").getDouble("supportSum") - 1).toFloat(), 1e-5)
    }

    val references = json.getJSONObject("selfTest").run {
        val images = getJSONArray("images").run { List(length(), ::getJSONObject) }
        val tolerances = getJSONObject("tolerances")
        References(
            thumbnails = images.associate { it.getString("file") to it.getJSONArray("thumbnail").floats() },
            probabilities = getJSONArray("probabilities").floats(),
            embedding = getJSONArray("embedding").floats(),
            tolerance = tolerances::getDouble,
        )
    }
}

private fun JSONArray.floats() = FloatArray(length()) { getDouble(it).toFloat() }
