import Accelerate
import Foundation

public struct RankedLabel: Sendable {
    public let name: String
    public let confidence: Float
}

public struct Prediction: Sendable {
    /// All classes, the answer first and then the likeliest.
    public let labels: [RankedLabel]
    /// The answer or, from a multi-label model, every class that the photo shows.
    public let chosen: [RankedLabel]
    /// Whether the photo probably shows none of them.
    public let unknown: Bool
    public var best: RankedLabel { labels[0] }
}

/// What the model file returns. A few-shot model has no probabilities.
struct Outputs {
    let probabilities: [Float]
    let embedding: [Float]
}

struct Scoring: Decodable {
    let cosine: Bool
    let width: Int
    let trained: Int
    let scale: Float
    let rivalWeight: Float
    let offsets: [Float]
    let familiarityWeights: [Float]
    let thresholds: [Float]
    let multilabel: Bool
    let classThresholds: [Float]
}

struct Ranking {
    private let classes: [String]
    private let scoring: Scoring
    /// A prototype for each class and then, for a classifier, the centre and the damped directions.
    private let rows: [[Float]]
    private var centre: [Float]? { rows.count > classes.count ? rows[classes.count] : nil }
    var supportSum: Double { rows.joined().reduce(0) { $0 + Double(abs($1)) } }

    init(_ manifest: Manifest, support: Data) {
        let values: [Float] = support.withUnsafeBytes { Array($0.bindMemory(to: Float.self)) }
        let width = manifest.scoring.width
        classes = manifest.classes
        scoring = manifest.scoring
        rows = stride(from: 0, to: values.count, by: width).map { Array(values[$0..<($0 + width)]) }
    }

    func rank(_ outputs: Outputs) -> Prediction {
        let damped = whitened(outputs.embedding)
        let point = scoring.cosine ? unit(damped) : damped
        func score(_ index: Int) -> Float {
            scoring.cosine ? vDSP.dot(point, rows[index]) : -vDSP.distanceSquared(point, rows[index])
        }
        let graph = outputs.probabilities
        let rival: Float = scoring.trained > 0 ? scoring.rivalWeight * score(largest(graph)) : 0
        let logits = classes.indices.map { index -> Float in
            if index < scoring.trained { return log(max(graph[index], 1e-30)) }
            return scoring.scale * score(index) + scoring.offsets[index] - rival
        }
        let best = largest(logits)
        let powers = logits.map { exp($0 - logits[best]) }
        let total = vDSP.sum(powers)
        let shares: [Float] = scoring.multilabel ? graph : powers.map { $0 / total }
        let blandness: Float = centre.map { vDSP.dot(unit(outputs.embedding), unit($0)) } ?? 0
        let floored: [Float] = shares.map { log($0 + 1e-6) }
        let lead: Float = floored[best] - floored.prefix(scoring.trained).reduce(0, +) / Float(max(scoring.trained, 1))
        let terms: [Float] = [shares[best], score(best), blandness, lead, log(length(damped))]
        let weighted: Float = zip(scoring.familiarityWeights, terms).reduce(0) { $0 + $1.0 * $1.1 }
        let familiarity = best < scoring.trained ? weighted : score(best)
        let limits = scoring.classThresholds
        let ranked = classes.indices.sorted { shares[$0] > shares[$1] }
        let passing = ranked.filter { limits[$0] > 0 && shares[$0] >= limits[$0] }
        let furthest = passing.max { shares[$0] / limits[$0] < shares[$1] / limits[$1] }
        let answer = scoring.multilabel ? best : furthest ?? best
        func label(_ index: Int) -> RankedLabel { RankedLabel(name: classes[index], confidence: shares[index]) }
        let labels = ([answer] + ranked.filter { $0 != answer }).map(label)
        let known = familiarity >= scoring.thresholds[best]
        return Prediction(labels: labels, chosen: (scoring.multilabel ? passing : [answer]).map(label), unknown: !known)
    }

    private func whitened(_ embedding: [Float]) -> [Float] {
        guard let centre else { return embedding }
        let centred = vDSP.subtract(unit(embedding), centre)
        var damped = centred
        for direction in rows.dropFirst(classes.count + 1) {
            damped = vDSP.subtract(damped, vDSP.multiply(vDSP.dot(centred, direction), direction))
        }
        return damped
    }
}

func length(_ vector: [Float]) -> Float { max(vDSP.sumOfSquares(vector).squareRoot(), 1e-12) }

private func unit(_ vector: [Float]) -> [Float] { vDSP.divide(vector, length(vector)) }

private func largest(_ values: [Float]) -> Int { values.indices.max { values[$0] < values[$1] } ?? 0 }
