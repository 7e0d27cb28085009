#if canImport(UIKit)
import ImageIO
import UIKit

extension Classifier {
    /// Unlike its `cgImage`, a `UIImage` knows which way is up.
    public func classify(_ image: UIImage) throws -> Prediction {
        guard let stored = image.cgImage else { throw ClassifierError.unreadablePhoto }
        let orientations: [UIImage.Orientation: CGImagePropertyOrientation] = [
            .up: .up, .down: .down, .left: .left, .right: .right,
            .upMirrored: .upMirrored, .downMirrored: .downMirrored, .leftMirrored: .leftMirrored, .rightMirrored: .rightMirrored,
        ]
        return try classify(stored, orientation: orientations[image.imageOrientation] ?? .up)
    }
}
#endif
