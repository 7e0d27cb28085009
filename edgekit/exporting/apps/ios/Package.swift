// swift-tools-version: 5.9
import PackageDescription

let package = Package(
    name: "EdgeKit",
    platforms: [.iOS(.v16), .macOS(.v13)],
    products: [.library(name: "EdgeKit", targets: ["EdgeKit"])],
    targets: [.target(name: "EdgeKit", resources: [.copy("Model")])]
)
