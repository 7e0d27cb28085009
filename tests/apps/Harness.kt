// Runs the library's platform-free part. Takes a model folder and a JSON file of cases, and prints the results.
package edgekit

import java.io.File
import javax.imageio.ImageIO
import org.json.JSONArray
import org.json.JSONObject

fun main(arguments: Array<String>) {
    val manifest = Manifest { File(arguments[0], it).readBytes() }
    val cases = JSONArray(File(arguments[1]).readText())
    for (case in List(cases.length(), cases::getJSONObject)) {
        fun floats(key: String) = case.getJSONArray(key).run { FloatArray(length()) { getDouble(it).toFloat() } }
        val image = ImageIO.read(File(case.getString("file")))
        val photo = Photo(image.width, image.height, case.getInt("orientation")) { y, row ->
            image.getRGB(0, y, row.size, 1, row, 0, row.size)
        }
        val input = manifest.preprocessing
        val pixels = manifest.preprocessing.prepare(photo)
        val outputs = Outputs(floats("probabilities"), floats("embedding"))
        val prediction = manifest.ranking.rank(outputs)
        val checks = manifest.references.run { checkModel(outputs) + checkPixels("reference/square.png", pixels, input) }
        val result = JSONObject()
            .put("pixels", JSONArray(pixels.map { it.toUByte().toInt() }))
            .put("padded", JSONArray(Preprocessing(input.width, input.height, "pad", 0.0, 128).prepare(photo).map { it.toUByte().toInt() }))
            .put("cropped", JSONArray(Preprocessing(input.width, input.height, "crop", 0.1, 128).prepare(photo).map { it.toUByte().toInt() }))
            .put("names", JSONArray(prediction.labels.map { it.name }))
            .put("confidences", JSONArray(prediction.labels.map { it.confidence.toDouble() }))
            .put("chosen", JSONArray(prediction.chosen.map { it.name }))
            .put("unknown", prediction.unknown)
            .put("passed", SelfTest(checks + manifest.checkSupport()).passed)
        System.out.write("$result\n".toByteArray())
    }
}
