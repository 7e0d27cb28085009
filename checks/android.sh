#!/usr/bin/env bash
# Links a manifest with the Android library's namespace, as a release build does. Needs Debian's aapt and android-framework-res.
set -euo pipefail
cd "$(dirname "$0")/.."
namespace=$(sed -n 's/ *namespace = "\(.*\)"/\1/p' edgekit/exporting/apps/android/build.gradle.kts)
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
echo "<manifest package=\"$namespace\"/>" > "$folder/AndroidManifest.xml"
aapt2 link --manifest "$folder/AndroidManifest.xml" -I /usr/share/android-framework-res/framework-res.apk -o "$folder/out.apk"
echo "aapt2 accepts the namespace $namespace."
