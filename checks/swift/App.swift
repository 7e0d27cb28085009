// How an app uses the library from the main actor.
import EdgeKit
import UIKit

@MainActor
final class Screen {
    private var classifiers: [Classifier] = []

    func load(update: URL) async throws {
        classifiers = [try await Classifier(), try await Classifier(folder: update)]
    }

    func label(of image: UIImage) async throws -> String {
        let classifier = classifiers[0]
        return try await Task.detached { try classifier.classify(image) }.value.best.name
    }
}
