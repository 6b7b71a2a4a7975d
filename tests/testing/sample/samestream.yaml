rules:
  - ignore: ['\d\d:\d\d:\d\d\.\d+']
