package edgekit

import kotlin.math.exp
import kotlin.math.ln
import kotlin.math.max
import kotlin.math.sqrt

data class Label(val name: String, val confidence: Float)

/**
 * [labels] has all classes, the answer first and then the likeliest. [chosen] has the answer or, from a multi-label
 * model, every class that the photo shows. With [unknown], the photo probably shows none of them.
 */
data class Prediction(val labels: List<Label>, val unknown: Boolean, val chosen: List<Label> = labels.take(1)) {
    val best get() = labels.first()
}

/** What the model file returns. A few-shot model has no [probabilities]. */
internal class Outputs(val probabilities: FloatArray, val embedding: FloatArray)

/** [rows] holds a prototype for each class and then, for a classifier, the centre and the damped directions. */
internal class Ranking(
    private val classes: List<String>,
    private val rows: List<FloatArray>,
    private val cosine: Boolean,
    private val trained: Int,
    private val scale: Float,
    private val rivalWeight: Float,
    private val offsets: FloatArray,
    private val familiarityWeights: FloatArray,
    private val thresholds: FloatArray,
    private val multilabel: Boolean,
    private val classThresholds: FloatArray,
) {
    private val centre = rows.getOrNull(classes.size)

    fun rank(outputs: Outputs): Prediction {
        val damped = whitened(outputs.embedding)
        val point = if (cosine) unit(damped) else damped
        fun score(index: Int) = if (cosine) point dot rows[index] else -(point - rows[index]).let { it dot it }

        val graph = outputs.probabilities
        val rival = if (trained > 0) rivalWeight * score(graph.indices.maxBy { graph[it] }) else 0f
        val logits = classes.indices.map {
            if (it < trained) ln(max(graph[it], 1e-30f)) else scale * score(it) + offsets[it] - rival
        }
        val best = logits.indices.maxBy { logits[it] }
        val powers = logits.map { exp(it - logits[best]) }
        val total = powers.sum()
        val shares = if (multilabel) graph.toList() else powers.map { it / total }
        val blandness = centre?.let { unit(outputs.embedding) dot unit(it) } ?: 0f
        val lead = ln(shares[best] + 1e-6f) - shares.take(trained).map { ln(it + 1e-6f) }.average().toFloat()
        val terms = floatArrayOf(shares[best], score(best), blandness, lead, ln(length(damped)))
        val familiarity = if (best < trained) familiarityWeights dot terms else score(best)
        val ranked = classes.indices.sortedByDescending { shares[it] }
        val passing = ranked.filter { classThresholds[it] > 0 && shares[it] >= classThresholds[it] }
        val answer = passing.takeUnless { multilabel }?.maxByOrNull { shares[it] / classThresholds[it] } ?: best
        fun labels(indices: List<Int>) = indices.map { Label(classes[it], shares[it]) }
        val chosen = labels(if (multilabel) passing else listOf(answer))
        return Prediction(labels(listOf(answer) + ranked.filter { it != answer }), !(familiarity >= thresholds[best]), chosen)
    }

    private fun whitened(embedding: FloatArray): FloatArray {
        val centred = unit(embedding) - (centre ?: return embedding)
        val damped = centred.copyOf()
        for (direction in rows.drop(classes.size + 1)) {
            val along = centred dot direction
            for (i in damped.indices) damped[i] -= along * direction[i]
        }
        return damped
    }
}

internal infix fun FloatArray.dot(other: FloatArray): Float {
    var sum = 0f
    for (i in indices) sum += this[i] * other[i]
    return sum
}

internal operator fun FloatArray.minus(other: FloatArray) = FloatArray(size) { this[it] - other[it] }

internal fun length(vector: FloatArray) = max(sqrt(vector dot vector), 1e-12f)

private fun unit(vector: FloatArray) = length(vector).let { length -> FloatArray(vector.size) { vector[it] / length } }
