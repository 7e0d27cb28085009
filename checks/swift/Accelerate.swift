public enum vDSP {
    public static func dot(_ a: [Float], _ b: [Float]) -> Float { fatalError() }
    public static func distanceSquared(_ a: [Float], _ b: [Float]) -> Float { fatalError() }
    public static func sum(_ a: [Float]) -> Float { fatalError() }
    public static func sumOfSquares(_ a: [Float]) -> Float { fatalError() }
    public static func subtract(_ a: [Float], _ b: [Float]) -> [Float] { fatalError() }
    public static func multiply(_ scalar: Float, _ vector: [Float]) -> [Float] { fatalError() }
    public static func divide(_ vector: [Float], _ scalar: Float) -> [Float] { fatalError() }
}
