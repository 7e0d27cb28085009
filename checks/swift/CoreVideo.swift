public class CVPixelBuffer {}
public class CFAllocator {}
public typealias CFDictionary = [String: Any]

public struct CVPixelBufferLockFlags: OptionSet {
    public let rawValue: UInt64
    public init(rawValue: UInt64) { self.rawValue = rawValue }
}

public let kCVPixelBufferIOSurfacePropertiesKey = ""
public let kCVPixelFormatType_32BGRA: UInt32 = 0

@discardableResult
public func CVPixelBufferCreate(
    _: CFAllocator?, _: Int, _: Int, _: UInt32, _: CFDictionary?, _: UnsafeMutablePointer<CVPixelBuffer?>
) -> Int32 { 0 }
@discardableResult public func CVPixelBufferLockBaseAddress(_: CVPixelBuffer, _: CVPixelBufferLockFlags) -> Int32 { 0 }
@discardableResult public func CVPixelBufferUnlockBaseAddress(_: CVPixelBuffer, _: CVPixelBufferLockFlags) -> Int32 { 0 }
public func CVPixelBufferGetBaseAddress(_: CVPixelBuffer) -> UnsafeMutableRawPointer? { nil }
public func CVPixelBufferGetBytesPerRow(_: CVPixelBuffer) -> Int { 0 }
