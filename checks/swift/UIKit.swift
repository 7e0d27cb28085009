@_exported import ImageIO

public class UIImage: @unchecked Sendable {
    public enum Orientation { case up, down, left, right, upMirrored, downMirrored, leftMirrored, rightMirrored }

    public var cgImage: CGImage? { nil }
    public var imageOrientation: Orientation { .up }
}
