#!/usr/bin/env bash
# Compiles the iOS library, and an app that uses it, with a real Swift 6 and real Foundation.
# The other files in swift/ stand in for Apple's frameworks, and follow their API references.
set -euo pipefail
cd "$(dirname "$0")/.."
root=.venv/swift
bash checks/debian13.sh $root amd64 swiftlang libc6-dev libstdc++-14-dev dash
rm -rf $root/check
mkdir -p $root/{check/library,proc,dev,tmp}
cp checks/swift/*.swift $root/check
cp edgekit/exporting/apps/ios/Sources/EdgeKit/*.swift checks/swift/Resources.swift $root/check/library
# Debian 13's compiler needs Debian 13's libraries.
unshare --map-root-user --mount sh -ec "
    mount --rbind /proc $root/proc; mount --rbind /dev $root/dev
    exec $(command -v chroot) $root /usr/bin/dash -ec '
        cd /check
        build() { name=\$1; shift; swiftc -swift-version 6 -warnings-as-errors -parse-as-library -I . \
            -module-cache-path /tmp -module-name \$name -emit-module -c -wmo -o \$name.o \"\$@\"; }
        for name in Accelerate ImageIO CoreVideo CoreImage CoreML UIKit; do build \$name \$name.swift; done
        build EdgeKit library/*.swift
        build App App.swift
        swiftc --version'"
