description: Browsers, where WebAssembly runs the model. The default for --app web.
hardware: []
prefer: [int8, fp32]
