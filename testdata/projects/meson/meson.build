project('chain', 'cpp', 'cuda', default_options: ['buildtype=plain'])
add_project_arguments('-rdc=true', '-arch=sm_80', language: 'cuda')
add_project_link_arguments('-arch=sm_80', language: 'cuda')

calib = static_library('calib', 'calib.cu')
digi = shared_library('digi', 'digi.cu', objects: calib.extract_all_objects(recursive: false), version: '1.2.3')
executable('app', 'main.cc', link_with: digi)
