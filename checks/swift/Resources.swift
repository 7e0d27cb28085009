import Foundation

// The Swift package manager generates this.
extension Bundle {
    static var module: Bundle { .main }
}
