import Accelerate

public struct Check: Sendable {
    public let name: String
    public let error: Float
    public let tolerance: Float
    public var passed: Bool { error <= tolerance }
}

public struct SelfTest: Sendable {
    public let checks: [Check]
    public var passed: Bool { checks.allSatisfy { $0.passed } }
}

/// What the reference inputs gave at export.
struct References: Decodable {
    struct Picture: Decodable {
        let file: String
        let thumbnail: [Float]
    }

    struct Tolerances: Decodable {
        let probability: Float
        let embedding: Float
        let pixel: Float
    }

    let images: [Picture]
    let probabilities: [Float]
    let embedding: [Float]
    let supportSum: Double
    let tolerances: Tolerances

    func check(supportSum sum: Double) -> Check {
        Check(name: "support.bin", error: Float(abs(sum / supportSum - 1)), tolerance: 1e-5)
    }

    func check(_ picture: Picture, thumbnail: [Float]) -> Check {
        Check(name: picture.file, error: widestGap(thumbnail, picture.thumbnail), tolerance: tolerances.pixel)
    }

    func check(_ outputs: Outputs) -> [Check] {
        let shift = widestGap(outputs.probabilities, probabilities)
        let distance = length(vDSP.subtract(outputs.embedding, embedding)) / length(embedding)
        return [
            Check(name: "probabilities", error: shift, tolerance: tolerances.probability),
            Check(name: "embedding", error: distance, tolerance: tolerances.embedding),
        ]
    }

    private func widestGap(_ ours: [Float], _ expected: [Float]) -> Float {
        zip(ours, expected).map { abs($0 - $1) }.max() ?? 0
    }
}
