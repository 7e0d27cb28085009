plugins {
    id("com.android.library")
}

// From version 9, the Android plugin compiles Kotlin by itself.
if (extensions.findByName("kotlin") == null) apply(plugin = "org.jetbrains.kotlin.android")

android {
    namespace = "edgekit.classifier"
    compileSdk = 35
    defaultConfig {
        minSdk = 26
        consumerProguardFiles("consumer-rules.pro")
    }
    compileOptions {
        sourceCompatibility = JavaVersion.VERSION_17
        targetCompatibility = JavaVersion.VERSION_17
    }
}

extensions.configure<org.jetbrains.kotlin.gradle.dsl.KotlinAndroidProjectExtension> {
    compilerOptions.jvmTarget.set(org.jetbrains.kotlin.gradle.dsl.JvmTarget.JVM_17)
}

dependencies {
    val liteRt = "1.4.2"
    implementation("com.google.ai.edge.litert:litert:$liteRt")
    implementation("com.google.ai.edge.litert:litert-gpu:$liteRt")
    implementation("com.google.ai.edge.litert:litert-gpu-api:$liteRt")
    compileOnly("androidx.camera:camera-core:1.4.2") // an app that passes frames has its own
}
