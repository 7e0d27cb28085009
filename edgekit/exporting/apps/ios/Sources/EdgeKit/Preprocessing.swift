import CoreImage
import CoreVideo

/// Crops or pads, and resizes, as training did.
struct Preprocessing: Decodable {
    let size: Int
    let fit: String
    let margin: Double
    let grey: Double

    func prepare(_ upright: CIImage, with context: CIContext) throws -> CVPixelBuffer {
        let extent = upright.extent
        guard !extent.isEmpty, !extent.isInfinite else { throw ClassifierError.unreadablePhoto }
        let side = CGFloat(size)
        var source = extent
        var place = CGRect(x: 0, y: 0, width: side, height: side)
        if fit == "pad" {
            let scale = side / max(extent.width, extent.height)
            let width = max((extent.width * scale).rounded(.toNearestOrEven), 1)
            let height = max((extent.height * scale).rounded(.toNearestOrEven), 1)
            let left = ((side - width) / 2).rounded(.toNearestOrEven)
            let top = ((side - height) / 2).rounded(.toNearestOrEven)
            place = CGRect(x: left, y: side - top - height, width: width, height: height)  // y counts upwards
        } else {
            let kept = min(extent.width, extent.height) * CGFloat(1 - 2 * margin)
            source = extent.insetBy(dx: (extent.width - kept) / 2, dy: (extent.height - kept) / 2)
        }
        let transform = CGAffineTransform(translationX: place.minX, y: place.minY)
            .scaledBy(x: place.width / source.width, y: place.height / source.height)
            .translatedBy(x: -source.minX, y: -source.minY)
        let level = CGFloat(grey / 255)
        let square = upright.clampedToExtent()
            .transformed(by: transform, highQualityDownsample: true)
            .composited(over: CIImage(color: .white))
            .cropped(to: place)
            .composited(over: CIImage(color: CIColor(red: level, green: level, blue: level)))
        let buffer = try emptyBuffer()
        context.render(square, to: buffer, bounds: CGRect(x: 0, y: 0, width: side, height: side), colorSpace: nil)
        return buffer
    }

    func buffer(rgb: [UInt8]) throws -> CVPixelBuffer {
        let buffer = try emptyBuffer()
        try forEachValue(in: buffer) { x, y, channel, value in value = rgb[3 * (y * size + x) + channel] }
        return buffer
    }

    /// Mean colours on a 4 by 4 grid, which expose a wrong crop, turn or channel order.
    func thumbnail(of buffer: CVPixelBuffer) throws -> [Float] {
        var sums = [Float](repeating: 0, count: 48)
        var counts = sums
        try forEachValue(in: buffer) { x, y, channel, value in
            let row = (4 * y + 2) / size
            let column = (4 * x + 2) / size
            let slot = 3 * (4 * row + column) + channel
            sums[slot] += Float(value)
            counts[slot] += 1
        }
        return zip(sums, counts).map { $0 / $1 }
    }

    private func emptyBuffer() throws -> CVPixelBuffer {
        var created: CVPixelBuffer?
        let attributes = [kCVPixelBufferIOSurfacePropertiesKey as String: [String: Int]()] as CFDictionary
        CVPixelBufferCreate(nil, size, size, kCVPixelFormatType_32BGRA, attributes, &created)
        guard let buffer = created else { throw ClassifierError.outOfMemory }
        return buffer
    }

    /// Channels count from red.
    private func forEachValue(in buffer: CVPixelBuffer, _ visit: (Int, Int, Int, inout UInt8) -> Void) throws {
        CVPixelBufferLockBaseAddress(buffer, [])
        defer { CVPixelBufferUnlockBaseAddress(buffer, []) }
        guard let start = CVPixelBufferGetBaseAddress(buffer) else { throw ClassifierError.outOfMemory }
        for y in 0..<size {
            let row = (start + y * CVPixelBufferGetBytesPerRow(buffer)).assumingMemoryBound(to: UInt8.self)
            for x in 0..<size {
                row[4 * x + 3] = 255
                for channel in 0..<3 { visit(x, y, channel, &row[4 * x + 2 - channel]) }
            }
        }
    }
}
