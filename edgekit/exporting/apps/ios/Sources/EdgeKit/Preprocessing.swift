import CoreImage
import CoreVideo

/// Crops, pads or stretches, and resizes, as training did.
struct Preprocessing: Decodable {
    let width: Int
    let height: Int
    let fit: String
    let margin: Double
    let grey: Double

    func prepare(_ upright: CIImage, with context: CIContext) throws -> CVPixelBuffer {
        let extent = upright.extent
        guard !extent.isEmpty, !extent.isInfinite else { throw ClassifierError.unreadablePhoto }
        let frame = CGRect(x: 0, y: 0, width: width, height: height)
        let shrinkings = [extent.width / frame.width, extent.height / frame.height]
        var source = extent
        var place = frame
        if fit == "pad" {
            let shrinking = max(shrinkings[0], shrinkings[1])
            let columns = max((extent.width / shrinking).rounded(.toNearestOrEven), 1)
            let rows = max((extent.height / shrinking).rounded(.toNearestOrEven), 1)
            let left = ((frame.width - columns) / 2).rounded(.toNearestOrEven)
            let top = ((frame.height - rows) / 2).rounded(.toNearestOrEven)
            place = CGRect(x: left, y: frame.height - top - rows, width: columns, height: rows)  // y counts upwards
        } else if fit == "crop" {
            let kept = min(shrinkings[0], shrinkings[1]) * CGFloat(1 - 2 * margin)
            source = extent.insetBy(dx: (extent.width - kept * frame.width) / 2, dy: (extent.height - kept * frame.height) / 2)
        }
        let transform = CGAffineTransform(translationX: place.minX, y: place.minY)
            .scaledBy(x: place.width / source.width, y: place.height / source.height)
            .translatedBy(x: -source.minX, y: -source.minY)
        let level = CGFloat(grey / 255)
        let fitted = upright.clampedToExtent()
            .transformed(by: transform, highQualityDownsample: true)
            .composited(over: CIImage(color: .white))
            .cropped(to: place)
            .composited(over: CIImage(color: CIColor(red: level, green: level, blue: level)))
        let buffer = try emptyBuffer()
        context.render(fitted, to: buffer, bounds: frame, colorSpace: nil)
        return buffer
    }

    func buffer(rgb: [UInt8]) throws -> CVPixelBuffer {
        let buffer = try emptyBuffer()
        try forEachValue(in: buffer) { x, y, channel, value in value = rgb[3 * (y * width + x) + channel] }
        return buffer
    }

    /// Mean colours on a 4 by 4 grid, which expose a wrong crop, turn or channel order.
    func thumbnail(of buffer: CVPixelBuffer) throws -> [Float] {
        var sums = [Float](repeating: 0, count: 48)
        var counts = sums
        try forEachValue(in: buffer) { x, y, channel, value in
            let row = (4 * y + 2) / height
            let column = (4 * x + 2) / width
            let slot = 3 * (4 * row + column) + channel
            sums[slot] += Float(value)
            counts[slot] += 1
        }
        return zip(sums, counts).map { $0 / $1 }
    }

    private func emptyBuffer() throws -> CVPixelBuffer {
        var created: CVPixelBuffer?
        let attributes = [kCVPixelBufferIOSurfacePropertiesKey as String: [String: Int]()] as CFDictionary
        CVPixelBufferCreate(nil, width, height, kCVPixelFormatType_32BGRA, attributes, &created)
        guard let buffer = created else { throw ClassifierError.outOfMemory }
        return buffer
    }

    /// Channels count from red.
    private func forEachValue(in buffer: CVPixelBuffer, _ visit: (Int, Int, Int, inout UInt8) -> Void) throws {
        CVPixelBufferLockBaseAddress(buffer, [])
        defer { CVPixelBufferUnlockBaseAddress(buffer, []) }
        guard let start = CVPixelBufferGetBaseAddress(buffer) else { throw ClassifierError.outOfMemory }
        for y in 0..<height {
            let row = (start + y * CVPixelBufferGetBytesPerRow(buffer)).assumingMemoryBound(to: UInt8.self)
            for x in 0..<width {
                row[4 * x + 3] = 255
                for channel in 0..<3 { visit(x, y, channel, &row[4 * x + 2 - channel]) }
            }
        }
    }
}
