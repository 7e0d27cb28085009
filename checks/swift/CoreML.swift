@_exported import CoreVideo
import Foundation

public enum MLComputeUnits: Sendable { case all, cpuOnly }
public class MLMultiArray {}

public class MLModelConfiguration {
    public var computeUnits = MLComputeUnits.all
    public init() {}
}

public struct MLShapedArray<Scalar> {
    public var scalars: [Scalar] { [] }
    public init(converting: MLMultiArray) {}
}

public class MLFeatureValue {
    public var multiArrayValue: MLMultiArray? { nil }
    public var dictionaryValue: [AnyHashable: NSNumber] { [:] }
    public init(pixelBuffer: CVPixelBuffer) {}
}

public protocol MLFeatureProvider {
    func featureValue(for: String) -> MLFeatureValue?
}

public class MLDictionaryFeatureProvider: MLFeatureProvider {
    public init(dictionary: [String: Any]) throws {}
    public func featureValue(for: String) -> MLFeatureValue? { nil }
}

public class MLModel {
    public class func compileModel(at: URL) async throws -> URL { fatalError() }
    public class func load(contentsOf: URL, configuration: MLModelConfiguration) async throws -> MLModel { fatalError() }
    public func prediction(from: any MLFeatureProvider) throws -> any MLFeatureProvider { fatalError() }
}
