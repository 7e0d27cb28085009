import CoreML
import Foundation

/// Compiles a model once. Core ML keys its own work for the device on this path, so later launches are quick.
func compiledModel(_ package: URL, id: String) async throws -> URL {
    let files = FileManager.default
    let caches = try files.url(for: .cachesDirectory, in: .userDomainMask, appropriateFor: nil, create: true)
    let kept = caches.appendingPathComponent("edgekit-\(id.filter(\.isHexDigit)).mlmodelc")
    if !files.fileExists(atPath: kept.path) {
        let compiled = try await MLModel.compileModel(at: package)
        try? files.moveItem(at: compiled, to: kept)  // another task may have been quicker
        return files.fileExists(atPath: kept.path) ? kept : compiled
    }
    return kept
}
