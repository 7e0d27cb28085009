import Foundation

struct Manifest: Decodable {
    let classes: [String]
    let model: String
    let modelId: String
    let modelClasses: [String]
    let preprocessing: Preprocessing
    let scoring: Scoring
    let selfTest: References
}

public enum ClassifierError: Error {
    case missingModel, unreadablePhoto, outOfMemory, missingOutput
}
