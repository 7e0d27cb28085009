@_exported import Foundation

public class CGImage {}
public class CGColorSpace {}

public enum CGImagePropertyOrientation: UInt32, Sendable {
    case up = 1, upMirrored, down, downMirrored, leftMirrored, right, rightMirrored, left
}

public struct CGAffineTransform {
    public init(translationX: CGFloat, y: CGFloat) {}
    public func scaledBy(x: CGFloat, y: CGFloat) -> Self { self }
    public func translatedBy(x: CGFloat, y: CGFloat) -> Self { self }
}
