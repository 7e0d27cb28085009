@_exported import CoreVideo
@_exported import ImageIO

public enum CIContextOption { case workingColorSpace }
public enum CIImageOption { case applyOrientationProperty }

public class CIColor {
    public class var white: CIColor { fatalError() }
    public init(red: CGFloat, green: CGFloat, blue: CGFloat) {}
}

public class CIImage {
    public var extent: CGRect { fatalError() }
    public init(color: CIColor) {}
    public init(cgImage: CGImage) {}
    public init(cvPixelBuffer: CVPixelBuffer) {}
    public init?(data: Data, options: [CIImageOption: Any]?) {}
    public func oriented(_: CGImagePropertyOrientation) -> CIImage { self }
    public func clampedToExtent() -> CIImage { self }
    public func transformed(by: CGAffineTransform, highQualityDownsample: Bool) -> CIImage { self }
    public func composited(over: CIImage) -> CIImage { self }
    public func cropped(to: CGRect) -> CIImage { self }
}

public class CIContext {
    public init(options: [CIContextOption: Any]?) {}
    public func render(_: CIImage, to: CVPixelBuffer, bounds: CGRect, colorSpace: CGColorSpace?) {}
}
