import CoreImage
import CoreML
import Foundation
import ImageIO

public struct Timing: Sendable {
    public let p50Ms: Double
    public let p99Ms: Double
}

/// Labels photos. Its calls block, so make them off the main thread. Any thread or actor may share one.
public final class Classifier: @unchecked Sendable {  // all is constant, and the lock guards the model
    private let folder: URL
    private let manifest: Manifest
    private let ranking: Ranking
    private let model: MLModel
    private let lock = NSLock()
    // Training read the stored values, without colour management.
    private let context = CIContext(options: [.workingColorSpace: NSNull()])

    public var classes: [String] { manifest.classes }

    /// Opens the model that is packed into the app.
    public convenience init(computeUnits: MLComputeUnits = .all) async throws {
        guard let folder = Bundle.module.url(forResource: "Model", withExtension: nil) else {
            throw ClassifierError.missingModel
        }
        try await self.init(folder: folder, computeUnits: computeUnits)
    }

    /// Opens a copy of a bundle's `ios/Sources/EdgeKit/Model`, such as one that the app has downloaded.
    public init(folder: URL, computeUnits: MLComputeUnits = .all) async throws {
        let stored = try Data(contentsOf: folder.appendingPathComponent("manifest.json"))
        let manifest = try JSONDecoder().decode(Manifest.self, from: stored)
        let compiled = try await compiledModel(folder.appendingPathComponent(manifest.model), id: manifest.modelId)
        let configuration = MLModelConfiguration()
        configuration.computeUnits = computeUnits
        model = try await MLModel.load(contentsOf: compiled, configuration: configuration)
        ranking = Ranking(manifest, support: try Data(contentsOf: folder.appendingPathComponent("support.bin")))
        self.folder = folder
        self.manifest = manifest
    }

    /// Classifies an encoded photo, turned as its EXIF data says.
    public func classify(_ file: Data) throws -> Prediction {
        try classify(upright: decoded(file))
    }

    public func classify(_ image: CGImage, orientation: CGImagePropertyOrientation = .up) throws -> Prediction {
        try classify(upright: CIImage(cgImage: image).oriented(orientation))
    }

    /// The back camera of an upright iPhone gives frames of the orientation `.right`.
    public func classify(frame: CVPixelBuffer, orientation: CGImagePropertyOrientation) throws -> Prediction {
        try classify(upright: CIImage(cvPixelBuffer: frame).oriented(orientation))
    }

    /// Whether this device decodes, crops and computes as the export did.
    public func selfTest() throws -> SelfTest {
        let references = manifest.selfTest
        let pictures = try references.images.map { picture -> Check in
            let pixels = try manifest.preprocessing.prepare(decoded(read(picture.file)), with: context)
            return references.check(picture, thumbnail: try manifest.preprocessing.thumbnail(of: pixels))
        }
        let outputs = try run(referencePixels())
        return SelfTest(checks: pictures + references.check(outputs) + [references.check(supportSum: ranking.supportSum)])
    }

    /// Times the model alone.
    public func benchmark(runs: Int = 100) throws -> Timing {
        let pixels = try referencePixels()
        let warmUp = 5
        let all = try (0..<(warmUp + max(runs, 1))).map { _ -> Double in
            let start = DispatchTime.now().uptimeNanoseconds
            _ = try run(pixels)
            return Double(DispatchTime.now().uptimeNanoseconds - start) / 1e6
        }
        let times = all.dropFirst(warmUp).sorted()
        return Timing(p50Ms: times[times.count / 2], p99Ms: times[times.count * 99 / 100])
    }

    private func classify(upright image: CIImage) throws -> Prediction {
        ranking.rank(try run(manifest.preprocessing.prepare(image, with: context)))
    }

    private func run(_ pixels: CVPixelBuffer) throws -> Outputs {
        let input = try MLDictionaryFeatureProvider(dictionary: ["pixels": MLFeatureValue(pixelBuffer: pixels)])
        let result = try lock.withLock { try model.prediction(from: input) }
        guard let embedding = result.featureValue(for: "embedding")?.multiArrayValue else {
            throw ClassifierError.missingOutput
        }
        let byName = result.featureValue(for: "classLabel_probs")?.dictionaryValue ?? [:]
        let probabilities = try manifest.modelClasses.map { label -> Float in
            guard let value = byName[label] else { throw ClassifierError.missingOutput }
            return value.floatValue
        }
        return Outputs(probabilities: probabilities, embedding: MLShapedArray<Float>(converting: embedding).scalars)
    }

    private func decoded(_ file: Data) throws -> CIImage {
        guard let image = CIImage(data: file, options: [.applyOrientationProperty: true]) else {
            throw ClassifierError.unreadablePhoto
        }
        return image
    }

    private func referencePixels() throws -> CVPixelBuffer {
        try manifest.preprocessing.buffer(rgb: Array(read("reference/pixels.bin")))
    }

    private func read(_ name: String) throws -> Data {
        try Data(contentsOf: folder.appendingPathComponent(name))
    }
}
